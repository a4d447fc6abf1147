from marginqp.cli import main

main()
