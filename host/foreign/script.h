/* The files of host/python/attnkit/_judge, which the build copies into the command. */
#ifndef HOST_FOREIGN_SCRIPT_H
#define HOST_FOREIGN_SCRIPT_H

typedef struct foreign_script {
    const char *path;
    const char *text;
} foreign_script;

/* Ends with a row whose path is NULL. */
extern const foreign_script foreign_scripts[];

#endif
