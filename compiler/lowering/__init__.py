"""Lower: writes the commands of one kernel under one mapping."""
