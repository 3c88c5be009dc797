from pprint import pprint


def settle(steps, rate):
    level = 0.5
    for step in range(steps):
        level += rate * level * (1 - level)
        if step % 100 == 99:
            pprint({"step": step, "level": level})
    return level


print(settle(500, 0.01))
