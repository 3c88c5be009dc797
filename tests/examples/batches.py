import logging


def settle(steps, rate):
    level = 0.5
    logging.basicConfig(level=logging.INFO)
    for step in range(steps):
        level += rate * level * (1 - level)
        if step % 100 == 99:
            logging.info("level %f", level)
    return level


print(settle(500, 0.01))
