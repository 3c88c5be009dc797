import sys
import torch
import torch.nn as nn

seed, n, epochs = int(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
torch.manual_seed(seed)


def make_patients(n):
    x = torch.randn(n, 12)
    hazard = torch.exp(0.8 * x[:, 0] - 0.6 * x[:, 1] + 0.5 * x[:, 2] * x[:, 3])
    death = -torch.log(torch.rand(n)) / hazard * 365
    censor = torch.rand(n) * 1500
    days = torch.minimum(death, censor).ceil()      # whole days, so there are ties
    return x, days, (death <= censor).float()


def cox_loss(risk, days, event):
    ordered, order = torch.sort(-days)
    last = torch.searchsorted(ordered, -days, right=True) - 1
    log_at_risk = risk[order].exp().cumsum(0)[last].log()
    return ((log_at_risk - risk) * event).sum() / event.sum()


def c_index(risk, days, event):
    died = event != 0
    pairs = days > days[died, None]
    good = pairs & (risk[died, None] > risk)
    return int(good.count_nonzero()) / max(int(pairs.count_nonzero()), 1)


x_tr, d_tr, e_tr = make_patients(n)
x_te, d_te, e_te = make_patients(n)

model = nn.Sequential(nn.Linear(12, 32), nn.Tanh(), nn.Linear(32, 1, bias=False))
opt = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=1e-3)

for epoch in range(epochs):
    opt.zero_grad()
    loss = cox_loss(model(x_tr).squeeze(1), d_tr, e_tr)
    loss.backward()
    opt.step()
    if epoch % 10 == 0:
        print("epoch", epoch, "loss", loss.item())

with torch.no_grad():
    risk = model(x_te).squeeze(1)
    print("events in test set", int(e_te.sum()))
    print("test loss", cox_loss(risk, d_te, e_te).item())
    print("test C-index", c_index(risk, d_te, e_te))
