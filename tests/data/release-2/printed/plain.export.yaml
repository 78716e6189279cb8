# autotune's result for plain at 4G: fits (predicted), with 3.18 GiB of tensors in a budget of
#   3.22 GiB
batch_size: 31
