import torch
from torch.utils.data import DataLoader, Dataset


class Table(Dataset):
    def __init__(self, rows):
        self.features, self.targets = torch.randn(rows, 4), torch.randn(rows)

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, index):
        return self.features[index], self.targets[index]


torch.manual_seed(0)
loader = DataLoader(Table(64), batch_size=16, shuffle=True)
print([round(targets.sum().item(), 3) for _, targets in loader])
