import checkout  # noqa: F401

from routing_tools.sweep.command import main

main()
