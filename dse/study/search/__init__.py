"""Which designs to try: the loop that asks and tells, and the samplers."""
