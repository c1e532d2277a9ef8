from docmcp_lab.cli import main

main()
