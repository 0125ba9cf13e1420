from svmcli.cli.main import main

main()
