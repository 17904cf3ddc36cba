# shellcheck shell=bash
# Sourced by the benchmarks that need 100,000 small files, in 10,000 directories.

make_files() {
    mkdir -p "$1"/dir{00..99}/sub{00..99}
    find "$1" -name 'sub??' | awk '{
        for (i = 0; i < 10; i++) { file = $0 "/file" i; print file > file; close(file) }
    }'
}

# Prints each row of hyperfine's CSV beside the first.
compare() {
    awk -F, 'NR == 2 { base = $4 }
        NR > 1 { printf "%-44s %7.1f ms  %+7.1f ms  %.2f x\n", $1, $4 * 1000, ($4 - base) * 1000, $4 / base }' "$1"
}
