#!/bin/sh
# Tells ssh the password of the lab's hosts.
echo lab
