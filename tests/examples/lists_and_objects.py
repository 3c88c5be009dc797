class Ball:
    def __init__(self, height):
        self.height, self.speed = height, 0.0


def drop(balls, dt):
    landed = []
    for number, ball in enumerate(balls):
        ball.speed -= 9.81 * dt
        ball.height += ball.speed * dt
        if ball.height < 0:
            landed.append(number)
    return landed


print(drop([Ball(0.01 * k) for k in range(50)], 0.1))
