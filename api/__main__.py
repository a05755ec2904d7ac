from stickbreak.cli import main

raise SystemExit(main())
