from voxsieve.interfaces.cli.main import main

main()
