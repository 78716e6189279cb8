# autotune's result for script at rtx-4060: fits (predicted), with 4.19 GiB of tensors in a budget
#   of 6.76 GiB
batch_size: 32768
