from unstale.commands import main

main(prog_name="unstale")
