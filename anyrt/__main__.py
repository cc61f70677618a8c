from anyrt.cli import main

main()
