import sys
import numpy as np
from numba import njit

g = np.array([0, 0, -9.81])
rho = 1.2
mass = 0.0459
R = 0.02135
A = np.pi * R**2
dt = 0.02


@njit(cache=True)
def accel(z, vx, vy, vz, wind, axis, omega):
    shear = (max(z, 0.1) / 10) ** 0.14
    ux, uy, uz = vx - wind[0] * shear, vy - wind[1] * shear, vz - wind[2] * shear
    v = np.sqrt(ux * ux + uy * uy + uz * uz)
    S = omega * R / v
    q = 0.5 * rho * A * v / mass
    d, l = q * (0.22 + 0.3 * S), q * min(0.32, 0.5 * S**0.45)
    return (l * (axis[1] * uz - axis[2] * uy) - d * ux,
            l * (axis[2] * ux - axis[0] * uz) - d * uy,
            l * (axis[0] * uy - axis[1] * ux) - d * uz + g[2])


@njit(cache=True)
def flight(vel, axis, omega, wind):
    x = y = z = apex = 0.0
    vx, vy, vz = vel[0], vel[1], vel[2]
    decay = np.exp(-dt / 25)
    while True:
        ax, ay, az = accel(z, vx, vy, vz, wind, axis, omega)
        mx, my, mz = vx + 0.5 * dt * ax, vy + 0.5 * dt * ay, vz + 0.5 * dt * az
        ax, ay, az = accel(z + 0.5 * dt * vz, mx, my, mz, wind, axis, omega)
        if z + dt * mz < 0:
            return x - z / mz * mx, y - z / mz * my, apex
        x, y, z = x + dt * mx, y + dt * my, z + dt * mz
        vx, vy, vz = vx + dt * ax, vy + dt * ay, vz + dt * az
        omega *= decay
        apex = max(apex, z)


class Ball:
    def __init__(self, speed, loft, aim, rpm, tilt):
        self.pos = np.zeros(3)
        self.vel = speed * np.array([np.cos(loft) * np.cos(aim), np.cos(loft) * np.sin(aim), np.sin(loft)])
        self.axis = np.array([0, -np.cos(tilt), np.sin(tilt)])
        self.omega = rpm * 2 * np.pi / 60

    def fly(self, wind):
        return flight(self.vel, self.axis, self.omega, wind)


def main():
    np.random.seed(int(sys.argv[1]))
    shots = int(sys.argv[2])
    for club, speed, loft, rpm in [("driver", 70, 11, 2700), ("7 iron", 52, 17, 6800)]:
        results = []
        for s in range(shots):
            ball = Ball(np.random.normal(speed, 1.5), np.radians(np.random.normal(loft, 1.2)),
                        np.radians(np.random.normal(0, 2)), np.random.normal(rpm, 300),
                        np.radians(np.random.normal(0, 6)))
            wind = np.array([np.random.normal(-2, 1), np.random.normal(1, 1), 0])
            results.append(ball.fly(wind))
        carry, side, apex = np.array(results).T
        print(club, "carry", carry.mean(), "+/-", carry.std())
        print("   offline", side.mean(), "+/-", side.std(), "apex", apex.mean())
        print("   on the fairway:", np.count_nonzero(abs(side) < 16), "of", shots)


if __name__ == "__main__":
    main()
