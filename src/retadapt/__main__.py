from retadapt._cli.app import main

main()
