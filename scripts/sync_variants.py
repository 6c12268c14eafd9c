import checkout  # noqa: F401

from experiments.sync_variants import main

main()
