#!/bin/sh
# record.sh FOLDER: writes this release's objects and log for the kernels.tile in FOLDER, with the tilecc on
# the PATH. Run `tilecc tune` there first, on each kind of device. A released folder is never recorded again.
set -eu
cd "$1"
for target in avx2 sm_90a gfx942; do
    mkdir -p $target
    for kernel in product decay; do tilecc kernels.tile -k $kernel -t $target -o $target/$kernel.o; done
done
rm -f experiments.jsonl
tilecc bench kernels.tile -t avx2 -k decay --log experiments.jsonl --note baseline -D WIDTH=1
tilecc bench kernels.tile -t avx2 -k decay --log experiments.jsonl --note tuned
tilecc bench kernels.tile -t avx2 -k product --log experiments.jsonl --note baseline --set strict=1
