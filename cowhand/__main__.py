from cowhand.cli import main

main(prog_name="cowhand")
