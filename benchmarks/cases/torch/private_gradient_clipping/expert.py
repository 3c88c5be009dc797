import sys
import torch
from torch import nn

torch.manual_seed(int(sys.argv[1]))
N = int(sys.argv[2])
n_epochs = int(sys.argv[3])

batch_size = 64
max_norm = 1.5
noise_mult = 0.8
lr = 0.25

# made-up census-like data
X = torch.randn(N, 20)
w_true = torch.randn(20)
Y = ((X @ w_true + X[:, 0] * X[:, 1] + torch.randn(N)) > 0).float()

net = nn.Sequential(nn.Linear(20, 40), nn.Tanh(), nn.Linear(40, 16), nn.Tanh(), nn.Linear(16, 1))
criterion = nn.BCEWithLogitsLoss()


def dp_step(xb, yb):
    """DP-SGD: clip the gradient of every example, add them up, add noise"""
    inputs, outputs, h = [], [], xb
    for layer in net:
        if isinstance(layer, nn.Linear):
            inputs.append(h.detach())
            h = layer(h)
            outputs.append(h)
        else:
            h = layer(h)
    loss = nn.functional.binary_cross_entropy_with_logits(h.view(-1), yb, reduction="none")
    deltas = torch.autograd.grad(loss.sum(), outputs)
    # One example's weight gradient is an outer product, so its norm is a product of norms.
    total = sum(d.square().sum(1) * (a.square().sum(1) + 1) for a, d in zip(inputs, deltas)).sqrt()
    scale = (max_norm / (total + 1e-6)).clamp(max=1.0)[:, None]
    summed = []
    for a, d in zip(inputs, deltas):
        d = d * scale
        summed += [d.T @ a, d.sum(0)]
    losses, norms = loss.tolist(), total.tolist()
    with torch.no_grad():
        for s, p in zip(summed, net.parameters()):
            noise = torch.randn_like(p) * noise_mult * max_norm
            p -= lr * (s + noise) / batch_size
    return losses, norms


for ep in range(n_epochs):
    perm = torch.randperm(N)
    all_losses, all_norms = [], []
    for b in range(0, N, batch_size):
        idx = perm[b:b + batch_size]
        l, g = dp_step(X[idx], Y[idx])
        all_losses += l
        all_norms += g
    print("epoch", ep + 1, "loss", sum(all_losses) / N, "mean grad norm", sum(all_norms) / N)

with torch.no_grad():
    out = net(X).view(-1)
    print("final loss", criterion(out, Y).item())
    print("correct", ((out > 0).float() == Y).sum().item(), "of", N)
