import pandas as pd


def stock_value(orders):
    value = 0.0
    for _, order in orders.iterrows():
        if order["side"] == "buy":
            value += order["price"] * order["units"]
    return value


print(stock_value(pd.DataFrame({"side": ["buy", "sell"] * 20, "price": [2.5, 3.0] * 20, "units": range(40)})))
