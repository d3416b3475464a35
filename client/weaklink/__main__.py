from weaklink.cli import main

main()
