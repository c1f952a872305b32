"""Running compiled programs: back ends, argument handling, launches, library calls and timing."""
