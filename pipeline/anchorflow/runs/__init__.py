"""The run store and the other places that jobs write: folders, records, rows and sinks, behind one guard."""
