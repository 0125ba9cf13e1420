"""The command line. Commands import the numerical libraries inside their bodies, so that --help is quick."""
