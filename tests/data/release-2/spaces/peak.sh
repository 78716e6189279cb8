echo "autotune: peak_bytes=$(($1 * 110000000))"
