from pytest_agentbench.cli import main

raise SystemExit(main())
