from delensbench.cli import main

main()
