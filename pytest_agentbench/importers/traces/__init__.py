"""An agent's production traces, as user turns: `files` reads records, a module for each format makes spans of them,
`turns` finds what the user said, and `conversations` joins the traces."""
