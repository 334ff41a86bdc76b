from shardstore.cli.main import main

main()
