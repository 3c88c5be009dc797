def repay(debt, payment, months):
    for month in range(months):
        debt = debt * 1.004 - payment
        if month % 120 == 0:
            print(f"month {month}: {debt:.2f} left")
    return debt


print(repay(200_000.0, 1000.0, 360))
