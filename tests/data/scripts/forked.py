"""Says whether it started warm, and leaves behind all that a later trial must not meet."""

import os
import subprocess
import sys

print("started warm:", "torch" in sys.modules)
batch_size, habit = int(sys.argv[1]), sys.argv[2]
if habit == "chooses-allocator" and batch_size > 1:
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
# As a library that patches another before it is imported might.
extra = habit == "minds-the-order" and "torch" in sys.modules

import torch  # noqa: E402

# As accelerate does, after the imports have read them.
variables = dict(os.environ)
os.environ.clear()
os.environ.update(variables)

assert __name__ == "__main__" and os.path.exists(__file__)
assert not os.path.exists("left-behind") and not hasattr(torch, "left_behind")
torch.left_behind = True
with open("left-behind", "w") as file, open("precious", "w"):
    file.write("state")
subprocess.run("echo state > precious", shell=True, check=False)
subprocess.Popen(["sleep", f"600.{os.environ['MARK']}"], start_new_session=True)

model = torch.nn.Linear(4, 4).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(100):
    held = torch.empty((batch_size + extra) * 20 << 20, dtype=torch.uint8, device="cuda")
    model(torch.ones(4, device="cuda")).sum().backward()
    optimizer.step()
    del held
