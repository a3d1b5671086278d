#!/bin/bash
# Usage: backup.sh FOLDER ARCHIVE
cd $1
tar -cf $2 *
