"""The command line. A verb imports what it needs when it runs, so that --help stays quick."""
