"""The parts of noisy-OR learning: moments of absences, their decomposition, and likelihood passes."""
