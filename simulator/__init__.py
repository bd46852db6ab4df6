"""The machine: hardware, its instruction set, the timing of each unit, the engine, energy and area."""
