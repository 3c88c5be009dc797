# GraphSAGE from scratch (can't install torch_geometric on the cluster)
import random
import sys

import torch
import torch.nn as nn
import torch.nn.functional as F

SEED = int(sys.argv[1])
NUM_NODES = int(sys.argv[2])
EPOCHS = int(sys.argv[3])
TOPICS = 4
random.seed(SEED)
torch.manual_seed(SEED)

topic = [random.randrange(TOPICS) for _ in range(NUM_NODES)]
adj = {v: set() for v in range(NUM_NODES)}
for _ in range(NUM_NODES * 8):
    u, v = random.randrange(NUM_NODES), random.randrange(NUM_NODES)
    if u != v and (topic[u] == topic[v] or random.random() < 0.12):
        adj[u].add(v)
        adj[v].add(u)

y = torch.tensor(topic)
feats = torch.randn(TOPICS, 24)[y] * 0.3 + torch.randn(NUM_NODES, 24)
train_mask = torch.arange(NUM_NODES) % 3 == 0


class SageLayer(nn.Module):
    def __init__(self, n_in, n_out):
        super().__init__()
        self.lin = nn.Linear(2 * n_in, n_out)

    def forward(self, h, adj):
        neighbours, offsets = adj
        return self.lin(torch.cat([h, F.embedding_bag(neighbours, h, offsets, mode="mean")], dim=1))


class Sage(nn.Module):
    def __init__(self):
        super().__init__()
        self.l1 = SageLayer(24, 32)
        self.l2 = SageLayer(32, TOPICS)

    def forward(self, x, adj):
        return self.l2(F.elu(self.l1(x, adj)), adj)


degree = torch.tensor([len(s) for s in adj.values()])
adj = torch.tensor([u for s in adj.values() for u in s], dtype=torch.long), degree.cumsum(0) - degree

model = Sage()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(1, EPOCHS + 1):
    model.train()
    optimizer.zero_grad()
    loss = F.cross_entropy(model(feats, adj)[train_mask], y[train_mask])
    loss.backward()
    optimizer.step()
    print("Epoch", epoch, "loss", loss.item())

model.eval()
logits = model(feats, adj)
print("val loss", F.cross_entropy(logits[~train_mask], y[~train_mask]).item())
print("val correct", (logits.argmax(1) == y)[~train_mask].sum().item(), "/", int((~train_mask).sum()))
