from convfuzz.cli.main import main

main()
