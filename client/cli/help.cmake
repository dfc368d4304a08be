# Makes help.c and shmsync.1 from help.txt. It runs no program, so a cross build gets both too.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS help.txt)
file(READ help.txt source)

string(REGEX MATCH "Usage: .*" help "${source}")
while(source MATCHES "\n([a-z_]+) =\n(([^\n]+\n)+)(.*)")
  string(REPLACE "@${CMAKE_MATCH_1}@\n" "${CMAKE_MATCH_2}" help "${help}")
  set(source "${CMAKE_MATCH_4}")
endwhile()

function(rewrite pattern replacement)
  string(REGEX REPLACE "${pattern}" "${replacement}" text "${text}")
  set(text "${text}" PARENT_SCOPE)
endfunction()

# In C, a string for each line of usage and all that follows it.
set(text "${help}")
rewrite([=[["\]]=] [[\\\0]])
rewrite("\n\nUsage: " "\n\", \"Usage: ")
rewrite("\n" [[\\n]])
file(CONFIGURE OUTPUT help.c @ONLY CONTENT [[const char *const helps[] = {"@text@", 0};
]])

# In roff, a subsection for each command.
string(REGEX MATCH "\nUsage: .*" text "${help}")
rewrite([[\\]] [[\\e]])
rewrite("-" [[\\-]])
rewrite("\n([.'])" "\n\\\\&\\1")
rewrite("\n+Usage: ([^\n]+)\n" "\n.SS \\1")
rewrite("\n+  ([^ ]+( [A-Z]+)?)  +" "\n.TP\n.B \\1\n")
rewrite("\n\n" "\n.PP\n")
string(STRIP "${text}" COMMANDS)
configure_file(shmsync.1.in ${PROJECT_BINARY_DIR}/shmsync.1 @ONLY)
