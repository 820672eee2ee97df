// The skills' files, which cmake/skills.cmake builds into the command.
#pragma once

#include <stddef.h>

typedef struct SkillFile {
    const char *skill, *path; // the path is within the skill's folder
    const char *start, *end;  // a NUL follows the end
} SkillFile;

// The files of one skill are together. The list ends with a NULL skill.
extern const SkillFile skill_files[];
