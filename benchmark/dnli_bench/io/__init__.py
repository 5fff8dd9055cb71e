"""Opening any file as a table, writing files safely, and the errors and messages that users see."""
