from roadfed.cli import main

main()
