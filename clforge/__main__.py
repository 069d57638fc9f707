from clforge.cli.app import main

main()
