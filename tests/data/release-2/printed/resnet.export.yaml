# autotune's result for resnet at 16G: fits (predicted), with 14.09 GiB of tensors in a budget of
#   14.28 GiB
# - this does not fit every card of its size: not t4, rtx-5070-ti, rtx-5080; name such a card with
#   --gpu for its own answer
model: resnet50
batch_size: 172
image_size: 224
classes: 1000
optimizer: sgd
fp16: false
gpus: 1
