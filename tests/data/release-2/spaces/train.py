import sys

import torch

model = torch.nn.Linear(1024, 16384).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(20):
    optimizer.zero_grad()
    model(torch.ones(int(sys.argv[1]), 1024, device="cuda")).relu().sum().backward()
    optimizer.step()
