import checkout  # noqa: F401

from routing_tools.replay.command import main

main()
