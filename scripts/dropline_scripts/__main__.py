from dropline_scripts.cli import main

main()
