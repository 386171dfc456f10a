# Snakemake loads this profile by default.
cores: all
# The Snakefile decides what is current, from the key in each record.
rerun-triggers: mtime
rerun-incomplete: true
# Local jobs run as threads on one worker pool, and so reuse its imports and compiled programs.
force-use-threads: true
scheduler: greedy
# Snakemake's own lock outlives a killed run. The Snakefile takes one that does not.
nolock: true
