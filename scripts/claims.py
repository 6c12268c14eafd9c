import checkout  # noqa: F401

from experiments.publish.pages import main

main()
