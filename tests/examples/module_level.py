import numpy as np

signal = np.sin(np.arange(1000) / 10)
smooth = np.zeros(1000)
level = 0.0
for i in range(len(signal)):
    change = signal[i] - level
    level += 0.1 * change
    smooth[i] = level
print(level, smooth[:3])
