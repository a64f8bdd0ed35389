import sys

from roost._cli import main

sys.exit(main())
